"""SHAP values and importances."""
