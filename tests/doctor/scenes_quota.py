from tests.doctor.scenes import run, scene
from tests.support.provider import Provider
from tests.support.quota import Services, reply


@scene("601")
def quota_unknown(box):
    with Provider() as provider:
        services = Services(box, provider)
        services.add("work", "claude")
        for answer in ((500, {}), (200, reply("claude", 30))):
            services.answers["work"] = answer
            yield run(box, "quota")
