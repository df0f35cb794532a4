"""The dashboard's templates, scripts and layouts. The API gives them facts, and serves them."""
