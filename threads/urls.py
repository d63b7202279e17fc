from django.urls import path

from threads import views

urlpatterns = [
    path("threads", views.CreateThread.as_view()),
    path("threads/search", views.SearchThreads.as_view()),
    path("threads/count", views.CountThreads.as_view()),
    path("threads/prune", views.PruneThreads.as_view()),
    path("threads/<thread_id>", views.ThreadDetail.as_view()),
    path("threads/<thread_id>/copy", views.CopyThread.as_view()),
    path("threads/<thread_id>/storage", views.Storage.as_view()),
    path("threads/<thread_id>/messages", views.Messages.as_view()),
    path("threads/<thread_id>/history", views.History.as_view()),
    path("threads/<thread_id>/state", views.State.as_view()),
    path("threads/<thread_id>/state/checkpoint", views.StateByAddress.as_view()),
    path("threads/<thread_id>/state/<checkpoint_id>", views.StateById.as_view()),
]
