"""Sleep, from a wearable's levels: `logs` settles them, and `nights` joins them into sleeps."""
