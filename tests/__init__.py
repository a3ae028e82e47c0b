"""A real package, so that it outranks the `tests` package that PySS3 installs."""
