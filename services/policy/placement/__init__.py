"""Where a job could run. Every start, promise and explanation takes this one path.

filters   which hosts could ever run it: selectors, sizes, memory, devices
layouts   how it could lie on those: on one, or as a gang
search    which of them to ask now, from the pool's indexes
fitting   what one host offers: GPUs (`links`, `sharing`), the rest (`amounts`), and victims
ranking   the best offer or, for a gang, the best hosts (`gangs`, `racks`)
"""
