"""What changed, and what that costs: cabling impact and diagnosis."""
