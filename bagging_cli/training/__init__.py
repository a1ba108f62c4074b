"""The training pipeline: tuning, fitting, threshold selection and calibration."""
