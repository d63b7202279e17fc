from django.urls import path

from runs import views

urlpatterns = [
    path("threads/<thread_id>/runs/wait", views.WaitForRun.as_view()),
    path("threads/<thread_id>/runs/stream", views.StreamRun.as_view()),
    path("threads/<thread_id>/runs", views.RunList.as_view()),
    path("threads/<thread_id>/runs/<run_id>", views.RunDetail.as_view()),
    path("threads/<thread_id>/runs/<run_id>/join", views.JoinRun.as_view()),
    path("threads/<thread_id>/runs/<run_id>/stream", views.JoinStream.as_view()),
    path("threads/<thread_id>/runs/<run_id>/cancel", views.CancelRun.as_view()),
    path("threads/<thread_id>/stream", views.ThreadStream.as_view()),
    path("runs", views.CreateRun.as_view()),
    path("runs/wait", views.WaitForRun.as_view()),
    path("runs/stream", views.StreamRun.as_view()),
    path("runs/batch", views.CreateBatch.as_view()),
    path("runs/cancel", views.CancelRuns.as_view()),
]
