"""What a fabric is made of, what that costs, and which fabric to buy."""
