"""`SiteLogin`: an OAuth authorization server whose users are the site's own."""
