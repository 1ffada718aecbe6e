target: margin  # or loss, log_prob
aggregation: mean  # raw also lists every query in results.json
resamples: 1000
