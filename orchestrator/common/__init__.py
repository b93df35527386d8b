"""All other packages use these modules: errors, notices, wording, the masking of secrets, and element types."""
