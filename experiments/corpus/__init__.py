"""The yardstick for `auto`: natural and spoilt tasks on many data sets, and their scores."""
