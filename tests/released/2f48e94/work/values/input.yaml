shape:
- 8
- 8
- 3
