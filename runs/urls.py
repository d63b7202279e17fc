from django.urls import path

from runs import views

urlpatterns = [
    path("threads/<thread_id>/runs/wait", views.Wait.as_view()),
    path("threads/<thread_id>/runs/stream", views.Stream.as_view()),
    path("threads/<thread_id>/runs", views.OfThread.as_view()),
    path("threads/<thread_id>/runs/<run_id>", views.One.as_view()),
    path("threads/<thread_id>/runs/<run_id>/join", views.Join.as_view()),
    path("threads/<thread_id>/runs/<run_id>/stream", views.JoinStream.as_view()),
    path("threads/<thread_id>/runs/<run_id>/cancel", views.Cancel.as_view()),
    path("threads/<thread_id>/stream", views.ThreadStream.as_view()),
    path("runs", views.Background.as_view()),
    path("runs/wait", views.Wait.as_view()),
    path("runs/stream", views.Stream.as_view()),
    path("runs/batch", views.Batch.as_view()),
    path("runs/cancel", views.CancelMany.as_view()),
]
