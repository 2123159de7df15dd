"""The first promise: each application gets one home, and its calls go there."""
