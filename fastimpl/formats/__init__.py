"""XGBoost's model files and configurations, in both directions."""
