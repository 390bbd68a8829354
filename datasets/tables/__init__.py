"""Tables that name images, as people and spreadsheets write them."""
