# A table of URLs to shards. A URL that fails is listed in rejects.jsonl.
defaults:
  - override /reader: urls
on_error: skip
