"""What all estimators and indexes share: the base classes, input checks and saved files."""
