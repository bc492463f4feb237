"""Images with boxes, outlines or masks in annotation files."""
