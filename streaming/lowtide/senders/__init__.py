"""Records what each link or device sends, and takes all of it back."""
