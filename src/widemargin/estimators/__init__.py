"""The scikit-learn classes. Each validates, calls one method, and sets attributes."""
