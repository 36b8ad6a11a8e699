from tests.doctor.scenes import ONE, one_profile, run, scene

BOX = '[targets.box]\nkind = "podman"\nimage = "agents"\n'


@scene("802")
def no_aws_login_to_copy(box):
    one_profile(box)
    keys = 'settings.model_provider = "amazon-bedrock"\naws_credentials = "copy"\n'
    box.config(ONE + keys + BOX)
    box.env["AWS_EC2_METADATA_DISABLED"] = "true"
    yield run(box, "doctor")
    yield run(box, "doctor", env={"AWS_ACCESS_KEY_ID": "made-up", "AWS_SECRET_ACCESS_KEY": "x"})


@scene("803")
def no_github_token(box):
    one_profile(box)
    box.config(ONE + BOX + "github_token = true\n")
    yield run(box, "doctor")
    yield run(box, "doctor", env={"GH_TOKEN": "made-up"})
