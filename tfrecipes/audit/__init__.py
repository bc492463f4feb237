"""Looking into existing TFRecords: inspect, verify, show and extract."""
