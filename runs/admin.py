from django.contrib import admin

from agentserver.core.admin import ReadOnlyAdmin
from runs.models import IdempotencyKey, Lease, Run, Transition, WorkerProcess


@admin.register(Run)
class RunAdmin(ReadOnlyAdmin):
    list_display = ("run_id", "graph_id", "status", "created_at")
    list_filter = ("status",)
    exclude = ("private",)


@admin.register(Transition)
class TransitionAdmin(ReadOnlyAdmin):
    list_display = ("at", "run_id", "status", "cause", "actor")


admin.site.register([Lease, WorkerProcess, IdempotencyKey], ReadOnlyAdmin)
