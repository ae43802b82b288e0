"""Standing in for XGBoost, so that `import xgboost` gives this library. See docs/tools.md."""
