"""The dashboard's templates, scripts and layouts. The API gives them their facts, and serves them."""
