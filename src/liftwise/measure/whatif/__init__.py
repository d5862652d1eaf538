"""What-if questions, each a change of measure: other units, another rule, or arms as if randomised."""
