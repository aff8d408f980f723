"""What training strings do to the rule, measured by retraining: `data_effects` and `steer`."""
