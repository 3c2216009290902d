"""`reid benchmark`: measures a model or a training method on a public dataset."""
