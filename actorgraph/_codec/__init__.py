"""Values to stored data and back."""
