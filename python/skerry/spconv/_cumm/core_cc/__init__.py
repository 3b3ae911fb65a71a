"""Where the pickles of spconv's own layers look for cumm's types."""
