"""Users' functions as tools, resources and prompts: their arguments, results and questions."""
