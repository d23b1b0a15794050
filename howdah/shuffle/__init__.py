"""Takes pairs from maps to reduces, in two layers.

The lower layer moves Arrow batches whose binary `KEY` column is compared as unsigned bytes:
`partition`, `mapfile`, `segments`, `fetch`, `order` and `merge`. The upper layer turns Python
objects into such batches and back: `collect`, `pairs`, `combine` and `groups`.
`compaction` serves both: it concatenates batches whose Python values differ in type.
"""
