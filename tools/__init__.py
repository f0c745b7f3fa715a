"""Scripts for working on stepstream. They are not part of the package."""
