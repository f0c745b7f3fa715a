"""The databases on which a store can be kept."""
