"""What `research new` copies, with `my_method` and `MyMethod` replaced by the user's name."""
