"""Reading and writing of XGBoost's model files and configurations."""
