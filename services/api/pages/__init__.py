"""The dashboard's routes. They gather data, and `services/web` renders it as HTML.

`public.py` serves the empty frame and signs a browser in. Its scripts then fetch the pages in
`routes.py`. No page changes anything: forms call the same /v1 routes as any other client.
"""
