"""Functions that answer at once, and leave no job."""

from fastapi import APIRouter, Response

from filbert.api.bodies import CALL_BODIES, Body
from filbert.api.routes.common import Download, Here, gives, takes

router = APIRouter(prefix="/v1", tags=["functions"])


def _add_route(function: str, body: type[Body]) -> None:
    path, responses = "/" + function.replace("_", "-"), gives("The function's result", *body.forms)

    @router.post(path, name=function, description=body.__doc__, openapi_extra=takes(body), responses=responses)
    async def compute(here: Here) -> Response:
        scratch, form = (await here.receive_fields()).scratch, here.form(None, body.forms)
        place = {"owner": here.owner, "folder": scratch / "job", "scratch": scratch}
        await here.while_connected(here.service.helpers.call("compute", function=function, form=form, **place))
        return Download(scratch / "answer", form)


for name, body in CALL_BODIES.items():
    _add_route(name, body)
