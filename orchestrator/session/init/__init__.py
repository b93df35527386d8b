"""`init` writes a first suite from what models say of themselves."""
