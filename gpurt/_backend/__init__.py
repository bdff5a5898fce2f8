"""What a vendor implements."""
