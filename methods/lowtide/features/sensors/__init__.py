"""One file per sensor: its stored columns, its episodes and its features."""
