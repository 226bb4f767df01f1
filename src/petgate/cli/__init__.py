"""Commands parse, call and print. Slow libraries are imported inside the command that needs them."""
