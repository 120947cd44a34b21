# Set a rule to deny, warn or off. `proxgate rules` lists them.
rules: {}
