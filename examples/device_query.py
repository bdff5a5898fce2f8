"""Print what each GPU of this machine is, whoever made it."""

import gpurt

platforms = gpurt.available_platforms()
if not platforms:
    raise SystemExit("There is no usable GPU. `python -m gpurt doctor` tells why.")

for platform in platforms:
    print(f"{platform.name} {'.'.join(map(str, platform.api_version()))}, from {platform.library_path()}")
    for index in range(platform.device_count()):
        print(f"  {platform.name}:{index}")
        for field, value in platform.properties(index).as_dict().items():
            print(f"    {field:34}{'unknown' if value is None else value}")
