"""These modules hold the gates that `top_k` and every metric share, with their confidence bounds."""
