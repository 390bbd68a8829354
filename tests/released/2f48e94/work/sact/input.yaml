shape:
- 16
- 16
- 3
