from django.urls import path

from threads import views

urlpatterns = [
    path("threads", views.Threads.as_view()),
    path("threads/search", views.Search.as_view()),
    path("threads/count", views.Count.as_view()),
    path("threads/prune", views.Prune.as_view()),
    path("threads/<thread_id>", views.One.as_view()),
    path("threads/<thread_id>/copy", views.Copy.as_view()),
    path("threads/<thread_id>/storage", views.Storage.as_view()),
    path("threads/<thread_id>/history", views.History.as_view()),
    path("threads/<thread_id>/state", views.State.as_view()),
    path("threads/<thread_id>/state/checkpoint", views.StateByAddress.as_view()),
    path("threads/<thread_id>/state/<checkpoint_id>", views.StateById.as_view()),
]
