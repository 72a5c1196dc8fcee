"""Pure tensor maths. Time is the first axis."""
