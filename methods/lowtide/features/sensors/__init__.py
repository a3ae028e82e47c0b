"""Each sensor's stored columns, its episodes and its features."""
