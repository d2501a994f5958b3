"""Code that the packages of several tasks share."""
