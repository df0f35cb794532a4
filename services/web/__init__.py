"""The dashboard's HTML templates, scripts and styles. `services/api/pages` serves them.

The server renders all HTML. In the browser, `static/dashboard.js` shows the page that the address
names, and `static/live-part.js` fetches it again as the cluster changes.
"""
