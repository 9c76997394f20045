"""Drawing a table as terminal text, Markdown, LaTeX or a spreadsheet."""
